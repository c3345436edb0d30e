load("//tools:kiln.bzl", "kiln_library")

kiln_library(
    name = "http",
    deps = [
        "//base",
        "//base:digest",
        "//coordinator",
        "//coordinator/http/page",
        "//protocol/schema",
        "//protocol/transport",
        "//third_party:prometheus",
    ],
)
