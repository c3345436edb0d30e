load("//tools:kiln.bzl", "kiln_library")

kiln_library(
    name = "admin",
    deps = [
        "//artifacts/bundle",
        "//artifacts/remote",
        "//artifacts/store",
        "//base",
        "//base:digest",
        "//client/rpc",
        "//coordinator/storage",
        "//protocol/bundle",
        "//protocol/signing",
        "//runtime:session",
    ],
)
