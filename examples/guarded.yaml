# yaml-language-server: $schema=../schema/disagg.schema.json
#
# A router and two workers that speak TLS. The keys stay out of the file.
#
#   openssl req -x509 -newkey rsa:2048 -nodes -keyout tls.key -out tls.crt -subj /CN=localhost -addext subjectAltName=DNS:localhost
#   export BATON_API_KEY=$(openssl rand -hex 24)
#   BATON_API_KEYS=$BATON_API_KEY baton up -c examples/guarded.yaml
model: HuggingFaceTB/SmolLM2-135M-Instruct
hostname: localhost
port: 8000
tls:
  cert_file: tls.crt
  key_file: tls.key
  ca_file: tls.crt # this certificate signs itself
  server_name: localhost
context_servers:
  num_instances: 1
generation_servers:
  num_instances: 1
