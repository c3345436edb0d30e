package(default_visibility = ["//tests:__subpackages__"])

cc_library(
    name = "headers",
    testonly = True,
    hdrs = glob(["*.h"]),
    deps = [
        "//base",
        "//protocol/bundle",
    ],
)

cc_binary(
    name = "libcuda.so.1",
    testonly = True,
    srcs = [
        "fake_driver.cc",
        "launch.cc",
        "memory.cc",
        "translate.cc",
        "warp.cc",
    ],
    linkopts = ["-Wl,-soname,libcuda.so.1"],
    linkshared = True,
    deps = [
        ":headers",
        "//third_party:llvm",
    ],
)
