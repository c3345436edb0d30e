load("//tools:kiln.bzl", "kiln_library")

kiln_library(
    name = "http",
    deps = [
        "//base",
        "//base:digest",
        "//protocol/schema",
        "//third_party:curl",
    ],
)
