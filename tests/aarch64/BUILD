cc_library(
    name = "tensor_stream",
    testonly = True,
    hdrs = ["tensor_stream.h"],
    visibility = ["//tests:__pkg__"],
    deps = ["//runtime:session"],
)

TESTS = [
    "//tests:random_graph_test",
    "//tests:results_test",
]

sh_test(
    name = "emulated_test",
    size = "enormous",
    srcs = ["emulated_test.sh"],
    args = ["$(rootpath {})".format(test) for test in TESTS],
    data = TESTS + [
        "run_bundle.cc",
        "tensor_stream.h",
        "//examples",
        "//examples:run_perceptron.c",
        "//protocol:sources",
        "//runtime:sources",
        "//tools:kiln",
    ],
    tags = ["aarch64"],
)
