import pytest
from threadpoolctl import threadpool_limits

import tensorlab


@pytest.fixture(params=[1, 3], ids="{}-threads".format)
def threads(request):
    before = tensorlab.get_num_threads()
    with threadpool_limits():  # Restores BLAS's count.
        tensorlab.set_num_threads(request.param)
        yield request.param
        tensorlab.set_num_threads(before)
