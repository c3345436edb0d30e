load("//tools:kiln.bzl", "identity_sources", "kiln_library", "kiln_test")

kiln_library(
    name = "bundle",
    deps = [
        "//base",
        "//base:digest",
        "//protocol/bundle",
        "//protocol/schema",
    ],
)

identity_sources(srcs = [
    "link.cc",
    "relocate.cc",
])

kiln_test(
    name = "bundle_test",
    deps = [
        ":bundle",
        "//base",
        "//base:digest",
        "//protocol/bundle",
    ],
)
