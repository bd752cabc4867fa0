"""Strides, node names, factory options and refusals of the ops that move data."""

import random

import pytest
import torch

import tensorlab
from tests.support.oracle import assert_same

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


def random_view(rng, x):
    dim, other = (rng.randrange(x.ndim or 1) for _ in range(2))
    size = x.shape[dim] if x.ndim else 1
    sizes = list(x.shape)
    rng.shuffle(sizes)
    return rng.choice(
        [
            lambda: x.transpose(dim, other),
            lambda: x.unsqueeze(dim),
            lambda: x.squeeze(),
            lambda: x.select(dim, size // 2),
            lambda: x.narrow(dim, size // 3, size - size // 3),
            lambda: x[..., ::2],
            lambda: x.expand(rng.randint(1, 2), *[3 if n == 1 else -1 for n in x.shape]),
            lambda: x.view(sizes),
            lambda: x.view(1, -1, *sizes[2:]),
            lambda: x.reshape(sizes),
            lambda: x.flatten(min(dim, other), max(dim, other)),
            lambda: x.diagonal(rng.randint(-1, 1), dim, other),
            lambda: x.unfold(dim, min(size, 2), 2),
            lambda: x.chunk(2, dim)[-1],
            lambda: x.movedim(dim, other),
        ]
    )()


def trail(lib, seed):
    rng, x, seen = random.Random(seed), lib.arange(48.0).view(2, 4, 6).requires_grad_(), []
    view = x
    for _ in range(6):
        try:
            view = random_view(rng, view)
        except (RuntimeError, IndexError) as error:
            seen.append(type(error).__name__)
        else:
            if not view.numel():
                break
            steps = [
                stride for stride, size in zip(view.stride(), view.shape, strict=True) if size > 1
            ]
            seen.append((view, steps, view.storage_offset(), view.is_contiguous()))
    return seen, lib.autograd.grad((view * view).sum(), x)


def test_chains_of_views_have_pytorchs_geometry():
    for seed in range(300):
        assert_same(trail(tensorlab, seed), trail(torch, seed))


@pytest.mark.parametrize(
    "expression",
    [
        "x[0]",
        "x[1:]",
        "x[None]",
        "x[...]",
        "x[:,0]",
        "x[[0,1]]",
        "x.t()",
        "x.T",
        "x.mT",
        "x.view(-1)",
        "x.t().reshape(-1)",
        "x.squeeze()",
        "x.squeeze(0)",
        "x.squeeze((0,))",
        "x.expand(2,2,3)",
        "x.split(1)[1]",
        "x.split([1,1])[0]",
        "x.unbind()[1]",
        "x.diagonal()",
        "x.unfold(0,1,1)",
        "x.as_strided((2,),(1,))",
        "lib.cat([x,x])",
        "lib.stack([x,x])",
        "x.flip(0)",
        "x.roll(1)",
        "x.repeat(1,2)",
        "x.tril()",
        "x.gather(1,i)",
        "x.scatter(1,i,x)",
        "x.scatter_add(1,i,x)",
        "x.index_select(1,i[0])",
        "x.take(i)",
        "x.masked_select(i>0)",
        "x.sort()[0]",
        "x.topk(1)[0]",
        "x.median()",
        "x.median(0)[0]",
        "x.index_put((i,),x[0])",
    ],
)
def test_nodes_have_pytorchs_names(expression):
    def node(lib):
        x, i = lib.ones(2, 3, requires_grad=True), lib.tensor([[0], [1]])
        return type(eval(expression, {"lib": lib, "x": x, "i": i}).grad_fn).__name__

    assert node(tensorlab) == node(torch)


def test_a_write_through_as_strided_of_an_offset_view_has_the_right_gradient():
    def gradient(lib):
        leaf = lib.arange(8.0, requires_grad=True)
        base = (leaf * 1)[2:].detach().add_(leaf[:6])
        base[1:].as_strided((2,), (2,), 4).mul_(3)
        return lib.autograd.grad((base * base).sum(), leaf)

    assert_same(gradient(tensorlab), gradient(torch))


def test_as_strided_scatter_agrees_with_finite_differences():
    x, src = (tensorlab.arange(n, dtype=tensorlab.float64, requires_grad=True) for n in (6, 2))
    assert tensorlab.autograd.gradcheck(
        lambda x, src: x.as_strided_scatter(src, (2,), (3,), 1), (x, src)
    )


def test_resize_keeps_the_elements_and_the_memory_while_it_fits():
    x = tensorlab.arange(6)
    alias = x.view(6)
    x.resize_(2, 2).zero_()
    assert alias.tolist() == [0, 0, 0, 0, 4, 5]
    assert x.resize_(9)[:6].tolist() == [0, 0, 0, 0, 4, 5]


@pytest.mark.parametrize(
    "expression",
    [
        "lib.zeros_like(x)",
        "lib.ones_like(x,memory_format=lib.contiguous_format)",
        "lib.rand_like(x)",
        "lib.empty(2,3,4,5,memory_format=lib.channels_last)",
        "lib.cat([x,x],1)",
        "x.flip(0)",
        "x.new_ones(2,2)",
        "lib.full_like(x[:,:,::2],1)",
        "lib.full((2,),True)",
        "lib.arange(3)",
        "lib.arange(0,1,.5)",
        "lib.ones(2,dtype=int)",
        "lib.zeros(())",
        "lib.ones(size=(2,),requires_grad=True)",
        "lib.randint(3,(2,))",
        "lib.arange(4,out=x.new_empty(0))",
        "lib.randint(low=1,high=3,size=(2,))",
    ],
)
def test_new_tensors_follow_their_options_and_sources(expression):
    def described(lib):
        x = lib.ones(2, 3, 4, 5, dtype=lib.float64).contiguous(memory_format=lib.channels_last)
        made = eval(expression, {"lib": lib, "x": x})
        return tuple(made.shape), made.stride(), str(made.dtype), made.requires_grad

    assert described(tensorlab) == described(torch)


def test_new_tensors_go_where_they_are_asked_to(gpus):
    x = tensorlab.ones(2, device="cuda:1")
    with tensorlab.device("cuda:0"):
        made = [tensorlab.eye(2), x.new_zeros(1), tensorlab.rand_like(x, device="cpu"), x[[0]]]
    assert [str(each.device) for each in made] == ["cuda:0", "cuda:1", "cpu", "cuda:1"]
    assert tensorlab.zeros(2, pin_memory=True).is_pinned()


@pytest.mark.parametrize(
    "expression",
    [
        "x.view(4)",
        "x.view(-1,-1)",
        "x.t().view(6)",
        "x.view()",
        "x.reshape(2.5,2)",
        "x.view(lib.float64)",
        "x.expand(3,3)",
        "x.expand(-1,2,3)",
        "x.permute(0,0)",
        "x.transpose(0,2)",
        "x.narrow(1,2,2)",
        "x.split(0)",
        "x.split([1,2])",
        "x.chunk(0)",
        "x.as_strided((7,),(1,))",
        "x.unfold(0,3,1)",
        "x.diagonal(0,1,1)",
        "x.repeat(2)",
        "x.flip(0,0)",
        "x.roll((1,1),0)",
        "x[0].tril()",
        "lib.cat([])",
        "lib.cat(x)",
        "lib.cat([x,1])",
        "lib.cat([x,x.t()])",
        "lib.cat([x[0,0]])",
        "lib.stack([x,x[0]])",
        "lib.stack([])",
        "lib.flatten([1])",
        "x[2]",
        "x[0,0,0]",
        "x[::-1]",
        "x[1.5]",
        "x[x]",
        "x[i>0,0,0]",
        "x[:,i>0]",
        "x[i,[0,1,2]]",
        "x.__setitem__(0,[1,2,3])",
        "x.__setitem__(i,x.t())",
        "x.__setitem__(i,x.double())",
        "x.gather(0,i)",
        "x.gather(0,x)",
        "x.scatter(0,i[None],x.double())",
        "x.index_add(1,i,x)",
        "x.masked_select(x)",
        "x.topk(4)",
        "x.kthvalue(0)",
        "x.masked_scatter(x>0,x[0])",
        "x[:0].median(0)",
        "x.quantile(2)",
        "i.quantile(.5)",
        "(-i).bincount()",
        "lib.zeros(-1)",
        "lib.zeros(2,colour=1)",
        "lib.zeros(2**62,4)",
        "lib.zeros()",
        "lib.arange(0,1,0)",
        "lib.arange(3,1)",
        "lib.full((2,),300,dtype=lib.int8)",
        "lib.linspace(0,1,-1)",
        "lib.randint(3,3,(1,))",
        "lib.rand(2,dtype=lib.int64)",
        "x.uniform_(1,0)",
        "x.normal_(0,-1)",
        "(x*2).bernoulli()",
        "(-x).multinomial(1)",
        "x.multinomial(4)",
        "x.requires_grad_().resize_(9)",
        "x.repeat_interleave(-i,0)",
    ],
)
def test_bad_input_raises_what_pytorch_raises(expression):
    def raised(lib):
        with pytest.raises((RuntimeError, IndexError, TypeError, ValueError)) as caught:
            eval(expression, {"lib": lib, "x": lib.ones(2, 3), "i": lib.tensor([0, 1])})
        return caught

    ours = raised(tensorlab)
    assert ours.type is raised(torch).type
    assert "numpy" not in str(ours.traceback[-1].path)
