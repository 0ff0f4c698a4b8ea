import io

from cogbottle.il.plots.figures import showcase
from cogbottle.il.recipes.shapes import RECIPE


def test_the_showcase_prints_what_each_arm_wrote():
    models = {arm: RECIPE.model(RECIPE.settings, arm) for arm in RECIPE.default_arms}
    models["il"].generator.writer.from_state.bias.data[1] = 100  # always `scene`
    figure = showcase(RECIPE.settings, models)
    figure.savefig(io.BytesIO())
    texts = [text.get_text() for text in figure.axes[1].texts]
    assert set(texts[texts.index("il") + 1 :][:2]) == {"scene", "differs"}
    assert texts[texts.index("true") + 1].startswith("and(") and "baseline" in texts
