load("//tools:kiln.bzl", "kiln_library")

kiln_library(
    name = "client",
    visibility = [
        "//tests:__subpackages__",
        "//tools:__subpackages__",
    ],
    deps = [
        "//artifacts:bundle_writer",
        "//artifacts:store",
        "//compiler/loop",
        "//compiler/onnx",
        "//compiler/passes",
        "//coordinator",
        "//runtime:session",
        "//worker:jobs",
        "//worker:pool",
    ],
)
