load("//tools:kiln.bzl", "kiln_library", "kiln_test")

kiln_library(
    name = "postgres",
    deps = [
        "//artifacts/store",
        "//base",
        "//base:digest",
        "//protocol/http",
        "//protocol/transport",
        "//third_party:postgresql",
        "//third_party:sodium",
    ],
)

kiln_test(
    name = "postgres_test",
    deps = [":postgres"],
)
