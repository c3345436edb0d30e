load("//tools:kiln.bzl", "kiln_library")

kiln_library(
    name = "client",
    visibility = [
        "//tests:__subpackages__",
        "//benchmarks:__pkg__",
        "//tools:__subpackages__",
    ],
    deps = [
        "//artifacts:bundle_writer",
        "//artifacts:remote_cache",
        "//artifacts:store",
        "//compiler/loop",
        "//compiler/onnx",
        "//compiler/passes",
        "//compiler/tuning",
        "//coordinator",
        "//runtime:session",
        "//worker:assemble",
        "//worker:child_job",
        "//worker:jobs",
        "//worker:pool",
        "//worker:trial",
    ],
)
