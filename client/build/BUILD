load("//tools:kiln.bzl", "kiln_library")

kiln_library(
    name = "build",
    deps = [
        "//artifacts/bundle",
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
        "//compiler/variants",
        "//coordinator/http",
        "//protocol/bundle",
        "//protocol/checkpoint",
        "//protocol/schema",
        "//protocol/signing",
        "//worker/jobs",
    ],
)
