package(default_visibility = ["//tests:__pkg__"])

exports_files(["emulated_test.sh"])

cc_library(
    name = "headers",
    testonly = True,
    hdrs = glob(["*.h"]),
    deps = ["//protocol:vocabulary"],
)

cc_binary(
    name = "libcuda.so.1",
    testonly = True,
    srcs = [
        "launch.cc",
        "memory.cc",
        "stand_in.cc",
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

cc_test(
    name = "cuda_test",
    size = "large",
    srcs = glob(["*_test.cc"]) + [":libcuda.so.1"],
    env = {"KILN_TEST_TARGET": "cuda-sm_90"},
    deps = [
        ":headers",
        "//runtime",
        "//tests:harness",
    ],
)

sh_test(
    name = "results_test",
    size = "large",
    srcs = ["emulated_test.sh"],
    args = ["$(rootpath //tests:results_test)"],
    data = [
        ":libcuda.so.1",
        "//tests:results_test",
    ],
)

sh_test(
    name = "measure_test",
    srcs = ["emulated_test.sh"],
    args = ["$(rootpath //tests:measure_test)"],
    data = [
        ":libcuda.so.1",
        "//tests:measure_test",
    ],
)

sh_test(
    name = "random_graph_test",
    size = "large",
    srcs = ["emulated_test.sh"],
    args = ["$(rootpath //tests:random_graph_test)"],
    data = [
        ":libcuda.so.1",
        "//tests:random_graph_test",
    ],
    env = {"KILN_GRAPHS": "40"},
)
