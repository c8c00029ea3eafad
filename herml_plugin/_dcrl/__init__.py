"""DCRL (Wang, Wang, Shan and Chen, CVPR 2017): a CNN trained for covariance matching."""
