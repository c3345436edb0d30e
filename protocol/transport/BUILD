load("//tools:kiln.bzl", "kiln_library", "kiln_test")

kiln_library(
    name = "transport",
    deps = [
        "//base",
        "//base:digest",
        "//protocol/schema",
        "//third_party:zeromq",
    ],
)

kiln_test(
    name = "transport_test",
    deps = [":transport"],
)
