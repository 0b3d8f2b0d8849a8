"""The programs and servers that gpuenv asks: uv, conda, index pages and downloads."""
