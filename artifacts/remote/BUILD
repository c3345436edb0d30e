load("//tools:kiln.bzl", "kiln_library")

kiln_library(
    name = "remote",
    deps = [
        "//base",
        "//base:digest",
        "//protocol/schema",
        "//protocol/signing",
        "//third_party:curl",
        "//third_party:protobuf",
    ],
)
