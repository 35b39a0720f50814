# files, idle and init run inside users' images, so the programs are static.
CFLAGS ?= -Os -Wall -Wextra -Werror
PROGRAMS = files idle init pages trial xsave

.PHONY: install
install:
	mkdir -p "$(DESTDIR)/usr/local/bin"
	for name in $(PROGRAMS); do \
	    $(CC) $(CFLAGS) -static -pthread -s -o "$(DESTDIR)/usr/local/bin/unpin-$$name" $$name.c || exit 1; \
	done
