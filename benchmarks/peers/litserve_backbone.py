"""A network behind LitServe with dynamic batching, on loopback. Usage: litserve_backbone.py BACKBONE SIDE PORT"""

import base64
import io
import sys

import litserve
import numpy as np
import torch
import transformers
from PIL import Image

MEAN, STD = torch.tensor([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]])[..., None, None]


class Features(litserve.LitAPI):
    def setup(self, device):
        self.network, self.size = transformers.AutoModel.from_pretrained(sys.argv[1]).eval(), (int(sys.argv[2]),) * 2

    def decode_request(self, request):
        image = Image.open(io.BytesIO(base64.b64decode(request["image"])))
        image.draft(None, self.size)  # As Lookback does.
        return torch.from_numpy(np.array(image.convert("RGB").resize(self.size))).permute(2, 0, 1)

    def batch(self, inputs):
        return (torch.stack(inputs) / 255 - MEAN) / STD

    @torch.inference_mode()
    def predict(self, batch):
        hidden = self.network(batch).last_hidden_state
        return torch.cat([hidden[:, 0], hidden[:, 1:].mean(1)], dim=1).numpy()

    def encode_response(self, output):
        return {"features": base64.b64encode(output).decode()}


if __name__ == "__main__":
    server = litserve.LitServer(Features(max_batch_size=32, batch_timeout=0.05), accelerator="cpu", timeout=False)
    server.run(host="127.0.0.1", port=int(sys.argv[3]), log_level="error", generate_client_file=False)
