exports_files(["VERSION"])
