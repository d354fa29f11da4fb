"""Changes stored files as an accident or a fault might."""

import json

from privacy_audit.release import hash_files


def edit(path, change):
    document = json.loads(path.read_bytes())
    change(document)
    path.write_text(json.dumps(document))


def reseal(folder, seal):
    edit(folder / seal, lambda stored: stored.update(files=hash_files(folder, seal=seal)))


def failed(outcome):
    assert outcome.status == 3
    return {check["name"] for check in json.loads(outcome.out)["checks"] if not check["passed"]}
