load("//tools:kiln.bzl", "kiln_library")

# Built by every build, so that it stays in step with the code.
kiln_library(
    name = "readers",
    srcs = ["readers.cc"],
    deps = [
        "//artifacts/postgres",
        "//artifacts/remote",
        "//base",
        "//client/build",
        "//compiler/ir",
        "//compiler/loop",
        "//compiler/schedule",
        "//coordinator",
        "//coordinator/failover:fake_engines",
        "//protocol/bundle",
        "//protocol/transport",
        "//runtime:session",
        "//worker/jobs",
    ],
    alwayslink = True,
)

# tools/fuzz builds this with Clang.
cc_binary(
    name = "fuzzer",
    linkopts = ["-fsanitize=fuzzer"],
    tags = ["manual"],
    deps = [":readers"],
)
