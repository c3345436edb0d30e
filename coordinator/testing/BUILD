cc_library(
    name = "rig",
    testonly = True,
    hdrs = ["rig.h"],
    visibility = ["//coordinator:__pkg__"],
    deps = [
        "//coordinator",
        "//protocol/schema",
        "//third_party:gtest",
    ],
)
