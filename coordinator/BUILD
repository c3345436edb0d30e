load("//tools:kiln.bzl", "kiln_library", "kiln_test")

kiln_library(
    name = "coordinator",
    deps = [
        "//base:log",
        "//coordinator/auth",
        "//coordinator/builds",
        "//coordinator/registry",
        "//coordinator/scheduler",
        "//coordinator/storage",
        "//coordinator/tuning",
        "//protocol/schema",
    ],
)

kiln_test(
    name = "coordinator_test",
    size = "large",
    deps = [
        ":coordinator",
        "//artifacts/store:failing_disk",
        "//coordinator/scheduler",
        "//coordinator/testing:rig",
        "//protocol/schema",
    ],
)
