import pytest

from jaxwm import Field, InputError, Offset, Schema

A, B, WIDE = Field("a", 3, "position"), Field("b", 3, "position"), Field("wide", 4)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: Schema((A, A), 1), "names the field 'a' twice"),
        (lambda: Field("a", 3, "postion"), "unknown kind 'postion'"),
        (lambda: Field("a", 3, "quaternion"), "cannot have 3 columns"),
        (lambda: Field("a", 0), "cannot have 0 columns"),
        (lambda: Schema((A,), 1, (Offset("b", "a", 1),)), "refers to 'b'"),
        (lambda: Schema((A, WIDE), 1, (Offset("wide", "a", 1),)), "fields of one size"),
        (lambda: Schema((A, B), 1, (Offset("b", "a", 0),)), "positive scale"),
        (lambda: Schema((A, B), 1, (), (("a",), ("c",))), "refers to 'c'"),
        (lambda: Schema((A, WIDE), 1, (), (("a",), ("wide",))), "same sizes"),
        (lambda: Schema((), 1), "needs a field"),
    ],
)
def test_a_schema_that_cannot_be_right_is_refused(make, message):
    with pytest.raises(InputError, match=message):
        make()


def test_lists_make_the_same_schema_as_tuples():
    assert hash(Schema([A, B], 1, [], [["a"], ["b"]])) == hash(
        Schema((A, B), 1, (), (("a",), ("b",)))
    )
