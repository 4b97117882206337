from urllib.parse import parse_qsl, urlsplit

from hypothesis import given
from hypothesis import strategies as st

from bbstream.runtime.alerting.wording import key_link


def test_a_link_keeps_the_path_prefix_and_leaves_out_null_fields():
    link = key_link("slo", {"service": "a b", "region": None, "zone": ""}, "https://ops.test/bb/")
    assert link == "https://ops.test/bb/key?spec=slo&key.service=a%20b&key.zone="


def test_a_spec_with_no_key_has_a_link():
    assert key_link("coin", {}) == "./key?spec=coin"


@given(st.text(), st.dictionaries(st.text(), st.text(), max_size=3))
def test_a_link_carries_any_text_and_holds_no_markup(spec, key):
    link = key_link(spec, key)
    asked = dict(parse_qsl(urlsplit(link).query, keep_blank_values=True))
    assert asked == {"spec": spec} | {f"key.{name}": value for name, value in key.items()}
    assert not set(link) & set(" <>|()[]\"'#\n")
