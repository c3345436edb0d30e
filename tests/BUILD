load("//tools:kiln.bzl", "python_test")

cc_library(
    name = "harness",
    testonly = True,
    srcs = ["harness.cc"],
    hdrs = [
        "harness.h",
        "small_integers.h",
    ],
    visibility = ["//tests:__subpackages__"],
    deps = [
        "//tests/aarch64:tensor_stream",
        "//third_party:gtest",
        "//tools/client",
    ],
)

cc_library(
    name = "command",
    testonly = True,
    srcs = [
        "command.cc",
        "farm_of_processes.cc",
    ],
    hdrs = [
        "command.h",
        "farm_of_processes.h",
    ],
    data = ["//tools:kiln"],
    deps = [":harness"],
)

cc_test(
    name = "results_test",
    srcs = [
        "control_flow_test.cc",
        "math_test.cc",
        "open_dimensions_test.cc",
        "products_test.cc",
        "semantics_test.cc",
    ],
    visibility = ["//tests:__subpackages__"],
    deps = [":harness"],
)

cc_test(
    name = "random_graph_test",
    size = "large",
    srcs = [
        "random_graph.cc",
        "random_graph.h",
        "random_graph_test.cc",
    ],
    visibility = ["//tests:__subpackages__"],
    deps = [":harness"],
)

cc_test(
    name = "runtime_test",
    srcs = [
        "profile_test.cc",
        "runtime_test.cc",
    ],
    deps = [
        ":harness",
        "//runtime",
    ],
)

cc_test(
    name = "command_test",
    srcs = [
        "command_test.cc",
        "fleet_file_test.cc",
    ],
    data = [
        "//docs:operators.md",
        "//examples",
        "//examples:perceptron",
        "//examples:run_perceptron",
    ],
    deps = [":command"],
)

cc_test(
    name = "farm_test",
    size = "large",
    srcs = [
        "cluster_test.cc",
        "farm_test.cc",
    ],
    deps = [":command"],
)

cc_test(
    name = "cpp_api_test",
    srcs = ["cpp_api_test.cc"],
    data = ["//tools:kiln"],
    deps = [
        "//cpp:kiln",
        "//third_party:gtest",
    ],
)

cc_test(
    name = "sharing_test",
    size = "large",
    srcs = [
        "cache_test.cc",
        "registry_test.cc",
        "regression_test.cc",
    ],
    deps = [
        ":command",
        "//artifacts:store",
        "//runtime",
        "//third_party:pugixml",
    ],
)

cc_test(
    name = "tuning_test",
    size = "large",
    srcs = ["tuning_test.cc"],
    deps = [":command"],
)

cc_test(
    name = "measure_test",
    srcs = ["measure_test.cc"],
    visibility = ["//tests:__subpackages__"],
    deps = [
        ":harness",
        "//worker:measure",
    ],
)

python_test(
    name = "dashboard_test",
    environment = "services",
)

python_test(
    name = "remote_cache_test",
    environment = "services",
)

python_test(
    name = "given_data_test",
    environment = "conformance",
)

python_test(
    name = "files_test",
    environment = "conformance",
)

python_test(
    name = "hosts_test",
    environment = "conformance",
)

python_test(
    name = "node_test",
    data = ["expected_failures.txt"],
    environment = "conformance",
)

python_test(
    name = "onnxruntime_test",
    environment = "conformance",
)

python_test(
    name = "real_models_test",
    environment = "peers",
)

python_test(
    name = "python_api_test",
    environment = "conformance",
)

python_test(
    name = "slurm_test",
    environment = "clusters",
)

python_test(
    name = "kubernetes_test",
    data = ["//tools/cluster"],
    environment = "clusters",
)

python_test(
    name = "packages_test",
    environment = "packages",
    tags = ["external"],  # It reads dist/, so no result is cached.
)

python_test(
    name = "compatibility_test",
    data = glob(["compatibility/**"]),
    environment = "conformance",
)
