import json

import jsonschema
import pytest
from conftest import ROOT

MANIFEST, SPEC = (
    json.loads((ROOT / f"configs/{kind}.schema.json").read_text()) for kind in ("manifest", "spec")
)
FILES = {
    str(path.relative_to(ROOT)): json.loads(path.read_text())
    for folder in ("kernels", "configs", "tests")
    for path in sorted((ROOT / folder).rglob("*.json"))
    if not path.name.endswith((".schema.json", "report.json"))
}


@pytest.mark.parametrize("name", FILES)
def test_each_committed_file_follows_its_schema(name):
    document = FILES[name]
    if "checks" in document:
        jsonschema.validate(document, SPEC)
    elif "source" in document:
        jsonschema.validate(document, MANIFEST)
    else:  # A part that manifests import.
        importer = {"op": "sum", "dtypes": "f16", "source": "k.cu", "import": []}
        jsonschema.validate(importer | document, MANIFEST)


@pytest.mark.parametrize(
    "change", [{"blocks": 1}, {"grid": []}, {"outputs": {"d": {"dtype": "f32", "shape": [1]}}}]
)
def test_the_schema_refuses_mistakes(change):
    with pytest.raises(jsonschema.ValidationError):
        jsonschema.validate(FILES["kernels/faulty/dropped_tail.json"] | change, MANIFEST)
