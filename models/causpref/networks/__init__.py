"""The torch modules that training fits. Serving runs their NumPy twins and never imports these."""
