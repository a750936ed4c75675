import numpy as np
import polars as pl
import pytest

import rulloss
from rulloss.engine.intervals import from_errors, with_interval


def predictions(seeds=5):
    random = np.random.default_rng(0)
    truth = random.uniform(0, 125, 200)
    return pl.concat(
        pl.DataFrame(
            {
                "loss": loss,
                "seed": seed,
                "unit": np.arange(200) // 2,
                "truth": truth,
                "prediction": truth + random.normal(0, sd, 200),
            }
        )
        for loss, sd in (("mse", 10), ("mine", 7), ("worse", 14))
        for seed in range(seeds)
    )


def test_compare_gives_verdicts_whatever_the_order_of_rows():
    table = predictions()
    got = rulloss.compare(table).filter(metric="rmse")
    assert dict(got.select("loss", "verdict").rows()) == {"mine": "better", "worse": "worse"}
    rmse = table.group_by("loss", "seed").agg(((pl.col("prediction") - pl.col("truth")) ** 2).mean().sqrt())
    means = dict(rmse.group_by("loss").agg(pl.col("prediction").mean()).rows())
    assert got.filter(loss="mine")["difference"].item() == pytest.approx(means["mine"] - means["mse"])
    shuffled = rulloss.compare(table.sample(fraction=1, shuffle=True, seed=0).to_dict(as_series=False))
    assert shuffled.filter(metric="rmse").sort("loss")["low"].to_list() == pytest.approx(
        got.sort("loss")["low"].to_list()
    )


def test_a_nan_prediction_makes_its_loss_unstable():
    table = predictions().with_columns(
        prediction=pl.when(loss="mine", seed=0, unit=3).then(float("nan")).otherwise("prediction")
    )
    assert rulloss.compare(table).filter(loss="mine", metric="rmse")["verdict"].item() == "unstable"


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda t: t.drop("seed"), "no column seed"),
        (lambda t: t.head(-1), "same rows"),
        (lambda t: t.filter(pl.col("loss") != "mse"), "Name the baseline"),
        (lambda t: t.with_columns(dataset=pl.col("seed") % 2), "must not be pooled"),
        (lambda t: t.with_columns(seed=pl.col("seed") + 9 * (pl.col("loss") == "mine")), "shares no seed"),
    ],
)
def test_a_table_that_cannot_be_paired_is_refused(change, message):
    with pytest.raises(rulloss.UserError, match=message):
        rulloss.compare(change(predictions()))


def test_intervals_cover_new_units_and_narrow_where_errors_are_small():
    random = np.random.default_rng(0)

    def units(count):
        guess = random.uniform(5, 120, count)
        return pl.DataFrame(
            {"unit": np.arange(count), "prediction": guess, "truth": guess * random.lognormal(0, 0.15, count)}
        )

    new = pl.concat(with_interval(units(200), from_errors(units(100), None, 0), 0.9, None, None) for _ in range(60))
    assert 0.88 <= new.select(pl.col("truth").is_between("low", "high").mean()).item() <= 0.95
    near, far = (
        new.filter(where).select((pl.col("high") - pl.col("low")).mean()).item()
        for where in (pl.col("prediction") < 25, pl.col("prediction") > 100)
    )
    assert near < far / 2


def test_blocks_with_names_keep_the_order_in_which_they_come():
    table = predictions().with_columns(
        prediction=pl.col("prediction") + (pl.col("loss") == "mine") * 9 * (pl.col("unit") / 8).sin()
    )
    named = table.with_columns(unit=pl.format("block {}", "unit"))
    assert rulloss.compare(named, series=True, metrics="rmse").equals(
        rulloss.compare(table, series=True, metrics="rmse")
    )
