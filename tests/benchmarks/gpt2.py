"""Greedy generation from GPT-2's weights with a key-value cache, on either library."""

from huggingface_hub import hf_hub_download
from safetensors.numpy import load_file

PROMPT = [464, 3139, 286, 4881, 318]  # "The capital of France is"
HEADS = 12


def generator(torch, tokens):
    """A function that generates this many tokens with distilgpt2, and returns them."""
    stored = load_file(hf_hub_download("distilbert/distilgpt2", "model.safetensors"))
    w = {name.removeprefix("transformer."): torch.from_numpy(a) for name, a in stored.items()}
    layers = [name.removesuffix(".ln_1.weight") for name in w if name.endswith(".ln_1.weight")]
    functional = torch.nn.functional

    def norm(x, name):
        return functional.layer_norm(x, x.shape[-1:], w[f"{name}.weight"], w[f"{name}.bias"])

    def linear(x, name):
        return torch.addmm(w[f"{name}.bias"], x, w[f"{name}.weight"])

    def block(x, name, cache):
        mixed = linear(norm(x, f"{name}.ln_1"), f"{name}.attn.c_attn")
        q, k, v = mixed.view(1, len(x), 3, HEADS, -1).permute(2, 0, 3, 1, 4)
        first = name not in cache
        if not first:
            k, v = (torch.cat(pair, 2) for pair in zip(cache[name], (k, v), strict=True))
        cache[name] = k, v
        heads = functional.scaled_dot_product_attention(q, k, v, is_causal=first)
        x = x + linear(heads.transpose(1, 2).reshape(x.shape), f"{name}.attn.c_proj")
        hidden = linear(norm(x, f"{name}.ln_2"), f"{name}.mlp.c_fc")
        return x + linear(functional.gelu(hidden, approximate="tanh"), f"{name}.mlp.c_proj")

    @torch.no_grad()
    def generate():
        text, seen, cache = list(PROMPT), 0, {}
        for _ in range(tokens):
            x = w["wte.weight"][torch.tensor(text[seen:])] + w["wpe.weight"][seen : len(text)]
            for name in sorted(layers):
                x = block(x, name, cache)
            seen = len(text)
            text.append(functional.linear(norm(x[-1:], "ln_f"), w["wte.weight"]).argmax().item())
        return text

    return generate
