# An ordinary Compose file. The lab adds its own labels, networks and port when it starts a copy.
services:
  stock:
    image: ${AGENTLAB_PYTHON_IMAGE:-python:3.13-slim}
    command: [python3, -u, /app/stock.py]
    init: true
    working_dir: /data
    environment:
      HOST: 0.0.0.0
      PORT: 8000
      STOCK_KEY: ${STOCK_KEY}
    volumes:
      - .:/app:ro
      - ledger:/data

  shop:
    image: ${AGENTLAB_PYTHON_IMAGE:-python:3.13-slim}
    command: [python3, -u, /app/shop.py]
    init: true
    depends_on: [stock]
    environment:
      HOST: 0.0.0.0
      PORT: 8000
      STOCK_KEY: ${STOCK_KEY}
      STOCK_URL: http://stock:8000
    ports: ["127.0.0.1:8000:8000"]
    volumes:
      - .:/app:ro

volumes:
  ledger:
