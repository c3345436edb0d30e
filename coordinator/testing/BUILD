cc_library(
    name = "rig",
    testonly = True,
    hdrs = ["rig.h"],
    visibility = ["//coordinator:__subpackages__"],
    deps = [
        "//coordinator",
        "//protocol/schema",
        "//third_party:gtest",
    ],
)
