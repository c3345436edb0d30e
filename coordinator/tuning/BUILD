load("//tools:kiln.bzl", "kiln_library")

kiln_library(
    name = "tuning",
    deps = [
        "//artifacts/store",
        "//base",
        "//base:log",
        "//coordinator/auth",
        "//coordinator/scheduler",
        "//protocol/schema",
    ],
)
