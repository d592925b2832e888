from tests.saved import FOLDER, KINDS, write

for name, kind in KINDS.items():
    if not (FOLDER / f"{name}.nc").exists():
        write(kind.fit(), name, FOLDER)
        print(f"Wrote {name}")
