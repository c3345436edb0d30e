"""Usage, for write.sh: write_engines.py STORE OUT

Moves a store to PostgreSQL and S3, and writes what those then hold.
"""

import io
import shutil
import sys
import tarfile
import tempfile
from pathlib import Path

from engine_servers import Engines
from shared_farm import SharedFarm


def main(store: Path, out: Path) -> None:
    with (
        tempfile.TemporaryDirectory() as folder,
        Engines(Path(folder) / "engines") as engines,
        SharedFarm(Path(folder) / "farm", engines) as farm,
    ):
        farm.store = store
        farm.move_in()
        engines.client("pg_dump", "--no-owner", "--file", out / "database.sql", farm.database)
        shutil.copy(farm.folder / "secret", out / "farm.secret")
        paths = list(farm.objects())
        with tarfile.open(out / "bucket.tar.gz", "w:gz") as archive:
            for path in [*paths, paths[0].split("/objects/")[0] + "/version-1"]:
                data = engines.s3.read(path)
                member = tarfile.TarInfo(path.removeprefix(f"{farm.escaped_prefix}/"))
                member.size = len(data)
                archive.addfile(member, io.BytesIO(data))


if __name__ == "__main__":
    main(*(Path(argument).absolute() for argument in sys.argv[1:]))
