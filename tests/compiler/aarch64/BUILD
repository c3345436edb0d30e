TESTS = [
    "//tests/compiler:generators_test",
    "//tests/compiler:random_graph_test",
    "//tests/compiler:results_test",
]

sh_test(
    name = "emulated_test",
    size = "enormous",
    srcs = ["emulated_test.sh"],
    args = ["$(rootpath {})".format(test) for test in TESTS],
    data = TESTS + [
        "run_bundle.cc",
        "//base:runtime_sources",
        "//examples",
        "//examples:run_perceptron.c",
        "//protocol/bundle:runtime_sources",
        "//protocol/checkpoint:runtime_sources",
        "//protocol/signing:runtime_sources",
        "//runtime:runtime_sources",
        "//tests/support:tensor_stream.h",
        "//tools:kiln",
    ],
    tags = ["aarch64"],
)
