FROM hearth.internal/python
COPY probe.py /
CMD ["python3", "/probe.py"]
