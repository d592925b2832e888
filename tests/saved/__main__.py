import sys

from tests.saved import FILES, KINDS, NEWEST, write

for name, kind in KINDS.items():
    wanted = name in sys.argv or not any(path.stem == name for path in FILES)
    if wanted and not (NEWEST / f"{name}.nc").exists():
        write(kind.fit(), name, NEWEST)
        print(f"Wrote {name}")
