# From the top of the checkout: docker build -f deploy/kubernetes/Dockerfile -t IMAGE .
FROM python:3.11-slim
RUN --mount=target=/source pip install --no-cache-dir '/source[kubernetes]'
USER 65532
ENTRYPOINT ["weft"]
