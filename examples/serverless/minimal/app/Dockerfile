FROM hearth.internal/node
COPY server.mjs /app/
USER nobody
CMD ["node", "/app/server.mjs"]
