load("//tools:kiln.bzl", "kiln_test")
load(":capnp.bzl", "capnp_library")

package(default_visibility = ["//visibility:public"])

FARM = [
    "//artifacts:__pkg__",
    "//coordinator:__pkg__",
    "//tests:__subpackages__",
    "//tools:__subpackages__",
    "//worker:__pkg__",
]

# The words that every folder shares: errors, element types, and the binary interface of bundles.
cc_library(
    name = "vocabulary",
    hdrs = [
        "bundle_header.h",
        "element_type.h",
        "error.h",
        "kernel_abi.h",
        "text.h",
    ],
)

cc_library(
    name = "mapped_file",
    srcs = ["mapped_file.cc"],
    hdrs = ["mapped_file.h"],
    deps = [
        ":vocabulary",
        "//third_party:capnp",
    ],
)

cc_library(
    name = "message",
    srcs = ["message.cc"],
    hdrs = ["message.h"],
    deps = [
        ":vocabulary",
        "//third_party:capnp",
    ],
)

cc_library(
    name = "checksum",
    srcs = ["checksum.cc"],
    hdrs = ["checksum.h"],
)

cc_library(
    name = "signing",
    srcs = ["signing.cc"],
    hdrs = ["signing.h"],
    linkopts = ["-ldl"],
    deps = [":mapped_file"],
)

cc_library(
    name = "bundle_layout",
    srcs = ["bundle_layout.cc"],
    hdrs = ["bundle_layout.h"],
    deps = [
        ":checksum",
        ":signing",
    ],
)

cc_library(
    name = "cpu_features",
    srcs = ["cpu_features.cc"],
    hdrs = ["cpu_features.h"],
)

capnp_library(
    name = "bundle_schema",
    src = "bundle.capnp",
    hdrs = ["steps.h"],
    deps = [":message"],
)

cc_library(
    name = "describe",
    srcs = ["describe.cc"],
    hdrs = ["describe.h"],
    deps = [":bundle_schema"],
)

capnp_library(
    name = "jobs_schema",
    src = "jobs.capnp",
    imports = ["bundle.capnp"],
    deps = [":bundle_schema"],
)

capnp_library(
    name = "tuning_schema",
    src = "tuning.capnp",
    deps = [":message"],
)

capnp_library(
    name = "farm_schema",
    src = "farm.capnp",
    imports = ["tuning.capnp"],
    visibility = FARM,
    deps = [":tuning_schema"],
)

capnp_library(
    name = "store_schema",
    src = "store.capnp",
    imports = [
        "farm.capnp",
        "tuning.capnp",
    ],
    visibility = FARM,
    deps = [":farm_schema"],
)

cc_library(
    name = "wire",
    srcs = ["wire.cc"],
    hdrs = [
        "outcome.h",
        "wire.h",
    ],
    visibility = FARM,
    deps = [":farm_schema"],
)

cc_library(
    name = "transport",
    srcs = [
        "address.cc",
        "connection.cc",
        "listener.cc",
        "pieces.cc",
        "zeromq.h",
    ],
    hdrs = [
        "address.h",
        "connection.h",
        "listener.h",
        "pieces.h",
    ],
    visibility = FARM,
    deps = [
        ":wire",
        "//third_party:zeromq",
    ],
)

cc_library(
    name = "log",
    srcs = ["log.cc"],
    hdrs = ["log.h"],
    visibility = FARM,
    deps = ["//third_party:spdlog"],
)

filegroup(
    name = "identity_sources",
    srcs = [
        "bundle.capnp",
        "bundle_header.h",
        "element_type.h",
        "jobs.capnp",
        "kernel_abi.h",
    ],
)

filegroup(
    name = "sources",
    srcs = glob(["*"]),
    visibility = ["//tests/aarch64:__pkg__"],
)

kiln_test(
    name = "protocol_test",
    deps = [
        ":signing",
        ":transport",
        ":tuning_schema",
    ],
)
