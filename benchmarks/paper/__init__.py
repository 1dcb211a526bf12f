"""The experiments of Inoue and Shinoda (TPAMI 2016), with retrieval mAP as the accuracy."""
