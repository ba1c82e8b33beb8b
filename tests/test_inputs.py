"""The rules for arrays, which every score function obeys."""

import pickle

import numpy as np
import pytest
from calls import POINT, D, for_calls, replaced
from support import assert_close, random_normal

import energyscore as es

every_call = for_calls()
RTOL = 1e-13  # between routes; the scores are differences of larger terms


def read_only(x):
    x = x.copy()
    x.flags.writeable = False
    return x


def misaligned(x):
    moved = np.zeros(x.nbytes + 1, np.uint8)[1:].view(float).reshape(x.shape)
    moved[...] = x
    return moved


def record_field(x):
    records = np.zeros(x.shape, dtype=[("value", "f8"), ("flag", "i4")])
    records["value"] = x
    return records["value"]


CONTAINERS = {
    "list": np.ndarray.tolist,
    "read-only": read_only,
    "Fortran": np.asfortranarray,
    "strided": lambda x: np.repeat(x, 2, axis=-1)[..., ::2],
    "reversed": lambda x: np.flip(np.flip(x).copy()),
    "misaligned": misaligned,
    "record field": record_field,
    "nothing masked": np.ma.array,
    **{
        dtype: lambda x, dtype=dtype: x.astype(dtype)
        for dtype in ("int64", "uint8", "float16", "float32", "longdouble", ">f8", "object")
    },
}


@every_call
@pytest.mark.parametrize("batch", [(1,), (2, 5)])
def test_containers_give_the_float64_result(rng, call, batch):
    args = call.arguments(rng, batch)
    expected = call(*args)
    for name, convert in CONTAINERS.items():
        scores = call(*map(convert, args))
        assert type(scores) is np.ndarray, name
        assert scores.dtype == np.float64, name
        np.testing.assert_allclose(scores, expected, rtol=RTOL, equal_nan=False, err_msg=name)


def test_booleans_are_numbers():
    assert es.es_normal([True, False], [False, False], np.eye(2, dtype=bool)) == es.es_normal(
        [1.0, 0.0], [0.0, 0.0], np.eye(2)
    )
    assert_close(es.crps_ensemble(True, [True, False]), 0.25)
    assert_close(es.es_ensemble([True], [[True], [False]]), 0.25)


@every_call
def test_one_case_gives_a_float(rng, call):
    args = call.arguments(rng, (1,))
    score = call(*(x[0] for x in args))
    assert isinstance(score, np.float64)
    assert_close(score, call(*args)[0], RTOL)


@every_call
def test_inputs_are_never_changed(rng, call):
    for batch in [(), (9,)]:
        args = call.arguments(rng, batch)
        copies = [np.copy(x) for x in args]
        call(*args)
        for after, before in zip(args, copies, strict=True):
            np.testing.assert_array_equal(after, before)


@every_call
@pytest.mark.parametrize("batch", [(0,), (3, 0), (0, 3)])
def test_empty_batch(rng, call, batch):
    empty, single = call.arguments(rng, batch), call.arguments(rng)
    assert call(*empty).shape == batch
    for position, operand in enumerate(empty):
        assert call(*replaced(single, position, operand)).shape == batch


@every_call
def test_leading_axes_broadcast(rng, call):
    rows, columns = call.arguments(rng, (4, 1)), call.arguments(rng, (9,))
    for position, operand in enumerate(rows):
        args = replaced(columns, position, operand)
        full = [
            np.broadcast_to(x, (4, 9, *y.shape[1:])) for x, y in zip(args, columns, strict=True)
        ]
        expected = call(*map(np.copy, full))
        assert_close(call(*args), expected, RTOL)
        assert_close(call(*full), expected, RTOL)


@every_call
def test_batches_that_do_not_broadcast(rng, call):
    with pytest.raises(ValueError, match=r"(?s)\(6,.*\(7,"):
        call(*replaced(call.arguments(rng, (7,)), 0, call.arguments(rng, (6,))[0]))


@for_calls(operand=POINT)
@pytest.mark.parametrize("length", [1, D + 1])
def test_the_variable_axis_never_broadcasts(rng, call, length):
    with pytest.raises(ValueError, match=rf"\({length},\)") as caught:
        call(*replaced(call.arguments(rng), 0, np.ones(length)))
    assert f"{D})" in str(caught.value) or f"({D},)" in str(caught.value)


@every_call
@pytest.mark.parametrize("n", [3, 17])
@pytest.mark.parametrize("masked", [False, True])
def test_a_missing_entry_spoils_its_own_case_only(rng, call, n, masked):
    args = call.arguments(rng, (n,))
    expected = call(*args)
    expected[1] = np.nan
    for position, operand in enumerate(args):
        for entry in range(operand[1].size):
            mask = np.zeros(operand.shape, bool)
            mask.reshape(n, -1)[1, entry] = True
            spoiled = np.ma.array(operand, mask=mask)
            scores = call(*replaced(args, position, spoiled if masked else spoiled.filled(np.nan)))
            np.testing.assert_allclose(scores, expected, rtol=RTOL, err_msg=f"{position} {entry}")


@every_call
def test_nan_in_a_shared_operand_spoils_every_case(rng, call):
    many, single = call.arguments(rng, (40,)), call.arguments(rng)
    for position in range(1, len(single)):
        spoiled = np.array(single[position])
        spoiled.flat[-1] = np.nan
        assert np.isnan(call(many[0], *replaced(single, position, spoiled)[1:])).all()


def test_masked_rows_in_a_list_count_as_nan():
    rows = [np.ma.array([0.0, 99.0], mask=[False, True]), np.ma.array([0.0, 0.0])]
    assert np.isnan(es.es_normal(rows, [0, 0], np.eye(2))).tolist() == [True, False]


@every_call
@pytest.mark.parametrize("dtype", [complex, str, bytes, "datetime64[s]"])
def test_complex_and_text_are_type_errors(rng, call, dtype):
    args = call.arguments(rng, (2,))
    for position, operand in enumerate(args):
        wrong = operand.astype(int).astype(dtype)
        for container in (wrong, wrong.tolist(), wrong.astype(object)):
            with pytest.raises(TypeError):
                call(*replaced(args, position, container))


WEIGHTED = {
    "es_mixnorm": lambda w: es.es_mixnorm([1], [[0], [4], [5]], [[1]], w),
    "crps_mixnorm": lambda w: es.crps_mixnorm(1, [0, 4, 5], [1, 1, 1], w),
    "vs_mixnorm": lambda w: es.vs_mixnorm([1, 0], np.eye(3, 2), np.eye(2), w),
    "es_ensemble": lambda w: es.es_ensemble([1], [[0], [4], [5]], ens_w=w),
    "es_ensemble_grad": lambda w: es.es_ensemble_grad([1], [[0], [4], [5]], ens_w=w).value,
    "crps_ensemble": lambda w: es.crps_ensemble(1, [0, 4, 5], ens_w=w),
    "vs_ensemble": lambda w: es.vs_ensemble([1, 0], np.eye(3, 2), ens_w=w),
}
every_weighted_call = pytest.mark.parametrize("score", WEIGHTED.values(), ids=WEIGHTED)


@every_weighted_call
@pytest.mark.parametrize("unit", [7, 1e-300, 5e-324, 5e307])
@np.errstate(over="ignore")  # the gradient in subnormal weights is beyond float64
def test_weights_are_normalised(score, unit):
    assert_close(score(unit * np.array([1, 2, 3])), score([1 / 6, 1 / 3, 1 / 2]))
    assert_close(score([unit] * 3), score(None))


@every_weighted_call
@pytest.mark.parametrize(
    "weights", [[1, -1e-9, 1], [-1, -1, -1], [0, 0, 0], [[1, 1, 1], [0, 0, 0]], [1, 1]]
)
def test_impossible_weights(score, weights):
    with pytest.raises(ValueError, match=r"weights|ens_w|\bw\b"):
        score(weights)


def test_functions_forms_and_results_pickle(rng):
    obs, mean, cov = random_normal(rng, 3)
    for form in (es.Spherical(2), es.Diagonal(np.diag(cov)), es.Factor(cov, np.diag(cov))):
        result = es.es_normal(obs, mean, form, full_output=True)
        function, thawed, stored = pickle.loads(pickle.dumps((es.es_normal, form, result)))
        assert function(obs, mean, thawed) == stored.value == result.value
