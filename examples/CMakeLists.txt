# Builds the C and C++ examples against an unpacked archive:
#     cmake -S examples -B build -DCMAKE_PREFIX_PATH=/opt/kiln && cmake --build build

cmake_minimum_required(VERSION 3.16)
project(KilnExamples C CXX)

find_package(Kiln 0.1 REQUIRED)

add_executable(run_perceptron run_perceptron.c)
target_link_libraries(run_perceptron Kiln::runtime)

add_executable(build_graph build_graph.cc)
target_link_libraries(build_graph Kiln::kiln)
