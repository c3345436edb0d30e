load("//tools:kiln.bzl", "kiln_test")

package(default_visibility = [
    "//coordinator:__pkg__",
    "//tests:__pkg__",
    "//tools:__subpackages__",
    "//worker:__pkg__",
])

cc_library(
    name = "digest",
    srcs = ["digest.cc"],
    hdrs = ["digest.h"],
    deps = [
        "//protocol:vocabulary",
        "//third_party:openssl",
    ],
)

cc_library(
    name = "keys",
    srcs = [
        "keys.cc",
        "tuning_set.cc",
    ],
    hdrs = [
        "keys.h",
        "tuning_set.h",
    ],
    deps = [
        ":digest",
        "//protocol:jobs_schema",
        "//protocol:tuning_schema",
    ],
)

cc_library(
    name = "store",
    srcs = [
        "collect.cc",
        "database.cc",
        "store.cc",
    ],
    hdrs = [
        "collect.h",
        "database.h",
        "store.h",
    ],
    deps = [
        ":digest",
        "//protocol:store_schema",
        "//protocol:wire",
        "//third_party:rocksdb",
    ],
)

cc_library(
    name = "remote_cache",
    srcs = [
        "object_client.cc",
        "remote_cache.cc",
        "remote_url.cc",
        "shared_entry.cc",
    ],
    hdrs = [
        "object_client.h",
        "remote_cache.h",
        "remote_url.h",
        "shared_entry.h",
    ],
    deps = [
        ":digest",
        "//protocol:signing",
        "//protocol:wire",
        "//third_party:curl",
        "//third_party:protobuf",
    ],
)

cc_library(
    name = "linker",
    srcs = [
        "link.cc",
        "relocate.cc",
    ],
    hdrs = [
        "link.h",
        "relocate.h",
    ],
    deps = [
        ":keys",
        "//protocol:describe",
    ],
)

cc_library(
    name = "bundle_writer",
    srcs = [
        "atomic_file.cc",
        "bundle_writer.cc",
        "pack.cc",
        "temporary_folder.cc",
    ],
    hdrs = [
        "atomic_file.h",
        "bundle_writer.h",
        "pack.h",
        "temporary_folder.h",
    ],
    deps = [
        ":digest",
        "//protocol:bundle_layout",
        "//protocol:jobs_schema",
    ],
)

filegroup(
    name = "identity_sources",
    srcs = [
        "keys.cc",
        "link.cc",
        "relocate.cc",
    ],
    visibility = ["//worker:__pkg__"],
)

kiln_test(
    name = "artifacts_test",
    deps = [
        ":bundle_writer",
        ":store",
        "//protocol:mapped_file",
    ],
)

cc_library(
    name = "failing_disk",
    testonly = True,
    srcs = ["failing_disk.cc"],
    hdrs = ["failing_disk.h"],
    # As RocksDB is built, whose classes it extends.
    copts = ["-fno-rtti"],
    deps = [":store"],
)
