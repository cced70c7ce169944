"""Inputs whose classes have changed still give the digests that jaxsec 0.1.0 stored."""

from jaxsec import backdoor, data, leakage, poisoning
from jaxsec.sweep import format_1


def inputs(folder):
    rows = (f"c{i:03},{i % 7 / 2},{'xyz'[i % 3]},{'ab'[i % 2]}\n" for i in range(60))
    (folder / "t.csv").write_text("customer_id,size,kind,churned\n" + "".join(rows))
    return [
        data.load(folder / "t.csv", table=data.TableOptions(standardize=False)),
        poisoning.Config(budget="5%", screens=poisoning.Screens()),
        backdoor.Config("a", "b", poisons=3),
        leakage.Config(candidates=4),
    ]


def test_tables_and_configurations_digest_as_they_did(tmp_path):
    opaque = []
    digests = [format_1.digest(value, opaque)[:16] for value in inputs(tmp_path)]
    assert (digests, opaque) == (
        ["7f8696b941ec6c79", "cd6b2225deb29865", "fb60bbdf7d8188a2", "2c6ada8c44ac3b29"],
        [],
    )
