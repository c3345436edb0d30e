# Kiln::runtime is the C API, and Kiln::kiln the C++ headers over it.

if(TARGET Kiln::runtime)
  return()
endif()
get_filename_component(_kiln_prefix "${CMAKE_CURRENT_LIST_DIR}/../../.." ABSOLUTE)

add_library(Kiln::runtime SHARED IMPORTED)
set_target_properties(Kiln::runtime PROPERTIES
  IMPORTED_LOCATION "${_kiln_prefix}/lib/libkiln_runtime.so"
  IMPORTED_SONAME libkiln_runtime.so
  INTERFACE_INCLUDE_DIRECTORIES "${_kiln_prefix}/include")

add_library(Kiln::kiln INTERFACE IMPORTED)
set_target_properties(Kiln::kiln PROPERTIES
  INTERFACE_LINK_LIBRARIES Kiln::runtime
  INTERFACE_COMPILE_FEATURES cxx_std_20)

unset(_kiln_prefix)
