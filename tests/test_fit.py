"""Whether ranges of versions meet, and whether a package fits."""

import pytest

from gpuenv.rules.ranges import could_meet


@pytest.mark.parametrize(
    ("ranges", "meet"),
    [
        ((">=0.7,!=0.7.*", ">=0.7.2"), True),
        ((">=0.7,!=0.7.*", "<0.8"), False),
        (("", ""), True),
        ((">=0.20", "<0.20"), False),
        (("==2.10.*", ">2.10.0"), True),
        (("~=1.4", ">=2"), False),
        (("==2.5.1+cu121", ">=2.5,<2.6"), True),
    ],
)
def test_ranges_meet_where_a_version_lies_in_all(ranges, meet):
    assert could_meet(*ranges) is meet
