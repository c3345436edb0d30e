load("//tools:kiln.bzl", "kiln_library")

kiln_library(
    name = "local",
    deps = [
        "//artifacts/postgres",
        "//artifacts/remote",
        "//artifacts/store",
        "//base:log",
        "//client/rpc",
        "//compiler/loop",
        "//compiler/onnx",
        "//compiler/operators",
        "//coordinator",
        "//coordinator/http",
        "//coordinator/storage",
        "//protocol/transport",
        "//runtime:session",
        "//worker",
        "//worker/jobs",
        "//worker/process",
    ],
)
