load("//tools:kiln.bzl", "kiln_test", "python_test")

exports_files(["mock_caches.py"])

kiln_test(
    name = "farm_test",
    size = "large",
    srcs = [
        "cluster_test.cc",
        "farm_test.cc",
        "upkeep_test.cc",
    ],
    deps = [
        "//base",
        "//client/rpc",
        "//tests/support:command",
    ],
)

kiln_test(
    name = "sharing_test",
    size = "large",
    srcs = [
        "cache_test.cc",
        "registry_test.cc",
    ],
    deps = [
        "//artifacts/store",
        "//base",
        "//runtime",
        "//tests/support:command",
    ],
)

kiln_test(
    name = "tuning_test",
    size = "large",
    srcs = ["tuning_test.cc"],
    deps = [
        "//base",
        "//client/build",
        "//compiler/driver",
        "//compiler/tuning",
        "//coordinator/tuning",
        "//protocol/schema",
        "//tests/support:command",
    ],
)

kiln_test(
    name = "measure_test",
    srcs = ["measure_test.cc"],
    visibility = ["//tests:__subpackages__"],
    deps = [
        "//base",
        "//compiler/driver",
        "//compiler/ir",
        "//compiler/launch",
        "//protocol/schema",
        "//tests/support:harness",
        "//worker/jobs",
    ],
)

python_test(
    name = "connections_test",
    data = ["//tests/support:proxy.py"],
    environment = "conformance",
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
    name = "remote_faults_test",
    data = ["mock_caches.py"],
    environment = "services",
)

python_test(
    name = "aws_credentials_test",
    data = ["mock_caches.py"],
    environment = "services",
)

python_test(
    name = "hosts_test",
    environment = "conformance",
)

python_test(
    name = "engines_test",
    data = [
        "engine_fixtures.py",
        "//tests/compatibility:releases",
        "//tools/cluster",
    ],
    env = {"KILN_OWN_NETWORK": "1"},
    environment = "services",
)

python_test(
    name = "standbys_test",
    data = [
        "engine_fixtures.py",
        "//tests/support:proxy.py",
    ],
    env = {"KILN_OWN_NETWORK": "1"},
    environment = "services",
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
