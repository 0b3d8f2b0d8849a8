"""What every vendor's toolchain needs: roots made of links, driving a compiler, and reading binaries back."""
