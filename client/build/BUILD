load("//tools:kiln.bzl", "kiln_library")

kiln_library(
    name = "build",
    deps = [
        "//artifacts/remote",
        "//artifacts/store",
        "//base",
        "//base:digest",
        "//client/report",
        "//client/rpc",
        "//compiler/driver",
        "//compiler/ir",
        "//compiler/loop",
        "//compiler/onnx",
        "//compiler/partition",
        "//compiler/passes:manager",
        "//coordinator/http",
        "//protocol/bundle",
        "//protocol/schema",
        "//protocol/signing",
        "//worker/jobs",
    ],
)
