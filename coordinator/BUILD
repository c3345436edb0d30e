load("//tools:kiln.bzl", "kiln_library", "kiln_test")

kiln_library(
    name = "coordinator",
    visibility = [
        "//tests:__subpackages__",
        "//tools:__subpackages__",
    ],
    deps = [
        "//artifacts:keys",
        "//artifacts:remote_cache",
        "//artifacts:store",
        "//coordinator/page",
        "//protocol:log",
        "//protocol:transport",
        "//third_party:prometheus",
    ],
)

kiln_test(
    name = "coordinator_test",
    size = "large",
    deps = [
        ":coordinator",
        "//artifacts:failing_disk",
    ],
)
