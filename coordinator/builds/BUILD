load("//tools:kiln.bzl", "kiln_library")

kiln_library(
    name = "builds",
    deps = [
        "//artifacts/remote",
        "//artifacts/store",
        "//base",
        "//base:digest",
        "//base:log",
        "//coordinator/auth",
        "//coordinator/registry",
        "//coordinator/scheduler",
        "//coordinator/storage",
        "//coordinator/tuning",
        "//protocol/bundle",
        "//protocol/schema",
        "//protocol/transport",
    ],
)
